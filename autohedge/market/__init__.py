"""Prices, candles, indicators and news."""
