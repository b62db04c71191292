# Mask R-CNN at the paper's sizes, on a ResNet-50 pyramid. It needs a GPU to be of use.
#   striate run instances_standard data.path=parts/
extends: instances
data:
  image_size: 1024
model:
  backbone: resnet50
  preset: standard
  frozen_stages: 2
  batch_norm: frozen
train:
  epochs: 24
  min_steps: 2000
  batch_size: 2
  learning_rate: 1e-4
  backbone_rate: 0.5
  warmup_steps: 250
  validations: 10
  val_examples: 1000
