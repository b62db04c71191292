# Labels every pixel, with a pretrained network and a light decoder, from images and masks or COCO outlines.
#   striate run segment data.path=streets/
name: segment
task: semantic
data:
  sample: true
  image_size: 224
augment:
  scale: [0.75, 1.4]
  aspect: 1.1
  jitter: 0.25
model:
  backbone: auto
  frozen_stages: 2
  batch_norm: train
  dropout: 0.1
train:
  epochs: 40
  min_steps: 500
  batch_size: 8
  learning_rate: 5e-3
  backbone_rate: 0.3
  weight_decay: 0.01
  warmup_steps: 30
  schedule: linear
  class_balance: 0.25
  dice: 1
  validations: 5
  val_examples: 300
