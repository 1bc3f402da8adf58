"""From a stack and labels to a model."""
