"""Speed, area and energy by formula."""
