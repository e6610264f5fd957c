"""Choosing where each part of a model runs, by predicting the time of a step."""
