"""Images: decoding, batches, augmentation and backbones."""
