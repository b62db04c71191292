# Learns from good images alone, and then finds and outlines whatever differs from them.
#   striate run anomaly data.path=good_parts/
name: anomaly
task: anomaly
data:
  sample: true
  image_size: auto
model:
  backbone: auto
train:
  batch_size: 4
  val_examples: 8
