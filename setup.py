"""Installs the four top-level folders under `striate.`, where they cannot collide with a user's own `models/`."""

from setuptools import find_packages, setup

FOLDERS = ["pipeline", "components", "models", "configs"]
FOUND = find_packages(include=[pattern for folder in FOLDERS for pattern in (folder, f"{folder}.*")])

setup(
    packages=[f"striate.{package}" for package in FOUND],
    package_dir={f"striate.{folder}": folder for folder in FOLDERS},
    package_data={"": ["recipes/*.yaml", "*.html"]},
)
