"""Columns that were computed from the outcomes which they seem to forecast.

Being close to the outcome proves nothing, as a good model is. So each test asks for a formula that gives the column
exactly, but for rounding.
"""
