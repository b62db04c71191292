"""Mask R-CNN (He, Gkioxari, Dollar and Girshick, 2017), with static shapes and validity masks.

Boxes are (y1, x1, y2, x2) in continuous pixels of the network's canvas, with pixel centres at i + 0.5.
B images, A anchors, G padded ground-truth objects, R regions, K detections, C classes, M mask side, D channels.
"""
