"""Forecasting many time series at once, and measuring it by rolling-origin backtests."""
