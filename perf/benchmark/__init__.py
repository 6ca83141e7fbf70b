"""What `deepstate benchmark` runs. It lies in the checkout, and is no part of the wheel."""
