"""Taking traffic off faulty links that stay up, and bringing it back."""
