# Learns from good images alone, and then finds and outlines whatever differs from them.
#   striate run anomaly data.path=good_parts/
name: anomaly
task: anomaly
data:
  sample: true
  image_size: auto
  val_share: 0.03  # there is no checkpoint to choose, and the threshold comes from the training images
model:
  backbone: auto
train:
  batch_size: 2
  val_examples: 8
  precision: float32  # the memory must hold what the exported file computes
export:
  int8: false  # good images score within a few percent of one another, and its noise is as large
