"""The trained model's tables, evaluated in NumPy."""
