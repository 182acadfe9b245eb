"""The search-trends dashboard: a static page of aggregates."""
