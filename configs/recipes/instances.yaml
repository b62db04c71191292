# Finds and outlines objects with a lean Mask R-CNN, from COCO, YOLO, VOC or instance-id masks.
#   striate run instances data.path=parts/
name: instances
task: instances
data:
  sample: true
  image_size: auto
augment:
  scale: [0.8, 1.25]
  aspect: 1.15
  jitter: 0.25
model:
  backbone: auto
  preset: lean
  frozen_stages: 3
  batch_norm: train
train:
  epochs: 24
  min_steps: 600
  batch_size: 4
  learning_rate: 2e-3
  backbone_rate: 0.4
  weight_decay: 0.05
  warmup_steps: 40
  schedule: linear
  class_balance: 0.5
  validations: 4
  val_examples: 300
