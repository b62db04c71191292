"""Looking into models and data: model summary, Grad-CAM, embeddings and label issues."""
