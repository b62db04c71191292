# Trains LeNet-5 from scratch on the 1,797 handwritten digits that scikit-learn ships. Nothing is downloaded.
#   striate run digits
# Data: E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits, UCI repository, 1998 (CC BY 4.0).
name: digits
task: classification
data:
  sample: true
  image_size: 32
augment:
  scale: [0.85, 1.1]
  aspect: 1.1
  rotation: 10
  flip: false
model:
  backbone: lenet5
  weights: none
train:
  epochs: 30
  batch_size: 64
  learning_rate: 5e-3
  weight_decay: 0.05
