"""An LLM trading daemon whose agents only propose: a risk engine decides."""
