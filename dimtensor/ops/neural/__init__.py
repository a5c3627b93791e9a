"""The ops behind the layers, and the losses. `dimtensor.nn` exports them."""
