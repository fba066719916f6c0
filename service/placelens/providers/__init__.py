"""Photos, roads and census data from the services that publish them."""
