"""Operators on images and signals: sliding windows, resampling and spectra."""
