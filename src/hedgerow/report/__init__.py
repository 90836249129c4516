"""Results as figures and as one HTML file."""
