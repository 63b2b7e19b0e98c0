"""What hypothesis draws. A model has a strategy here with its own file name and class name."""
