# Fine-tunes a pretrained network on one folder a class, a CSV of paths and labels, or a TFDS data set.
#   striate run classify data.path=photos/
name: classify
task: classification
data:
  image_size: auto
model:
  backbone: auto
  weights: imagenet
  frozen_stages: 3
  dropout: 0.2
train:
  epochs: 10
  min_steps: 100
  batch_size: 32
  learning_rate: 1e-3
  backbone_rate: 0.3
  weight_decay: 0.01
  class_balance: 0.5
