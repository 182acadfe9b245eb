"""Demand analytics: the search-trends dashboard, hot zones and the parts site."""
