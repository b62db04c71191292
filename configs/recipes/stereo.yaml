# Regresses disparity from rectified pairs, after GC-Net, on Middlebury, KITTI or left/right/disparity folders.
#   striate run stereo data.path=scenes/
name: stereo
task: stereo
data:
  sample: true
  image_size: 192
augment:
  scale: [0.6, 1.4]
  aspect: 1.2
  jitter: 0.4
  generated_objects: 2
model:
  backbone: small_cnn
  weights: none
train:
  epochs: 10
  min_steps: 1500
  batch_size: 4
  learning_rate: 5e-3
  weight_decay: 0.01
  warmup_steps: 30
  schedule: linear
  validations: 4
  val_examples: 40
