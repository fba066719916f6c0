"""The HTTP service and its web page. Routes validate requests and delegate to the operations."""
