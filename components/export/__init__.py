"""The export step: conversion to ONNX, the parity check and int8."""
