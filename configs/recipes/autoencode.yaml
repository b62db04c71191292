# Learns what ordinary images look like, from a folder without labels, and scores how far a new one strays.
#   striate run autoencode data.path=good_parts/
name: autoencode
task: autoencoder
data:
  sample: true
  image_size: 128
augment:  # none, since whatever augmentation shows the network would count as ordinary
  scale: [1, 1]
  aspect: 1
  flip: false
  jitter: 0
  pca: 0
model:
  backbone: small_cnn
  weights: none
train:
  epochs: 5
  min_steps: 600
  batch_size: 32
  learning_rate: 5e-3
  warmup_steps: 20
  schedule: linear
  validations: 3
  val_examples: 500
