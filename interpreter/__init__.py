"""What does it compute? Validation, execution, kernels and fusion."""
