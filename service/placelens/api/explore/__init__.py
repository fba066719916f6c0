"""The Explore screen's routes, and the aggregation behind them."""
