"""TFLite models, by way of Arm's converter."""
