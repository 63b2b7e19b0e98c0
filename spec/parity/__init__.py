"""What it means for the two frameworks to agree, and finding where they do not."""
