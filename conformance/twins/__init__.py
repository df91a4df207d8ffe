"""An integer graph beside its float twin: pairing their tensors, and finding the first loss."""
