"""The demos: scenarios that one runner measures in the lab, compares and draws."""
