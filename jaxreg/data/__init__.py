"""Checks the input once, and turns arrays, data frames and files into numbers."""
