"""From images, structures and a plan to doses."""
