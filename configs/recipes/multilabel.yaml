# Gives each image any number of labels, from a CSV file or from the classes in COCO, YOLO or VOC annotations.
#   striate run multilabel data.path=labels.csv
extends: classify
name: multilabel
task: multilabel
data:
  sample: true
train:
  class_balance: 0
