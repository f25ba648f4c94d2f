"""What several stages share, and the parts of stages that have a job of their own."""
