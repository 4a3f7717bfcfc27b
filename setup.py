"""Ships the top-level `configs/` folder inside the package. All other metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, setup

configs = [f"toolbox.configs.{name}" for name in find_namespace_packages("configs", exclude=["*__pycache__"])]

setup(
    packages=[
        *find_namespace_packages(include=["toolbox", "toolbox.*"], exclude=["*__pycache__"]),
        "toolbox.configs",
        *configs,
    ],
    package_dir={"toolbox": "toolbox", "toolbox.configs": "configs"},
    package_data={"": ["*.html", "*.jinja", "*.css", "*.md", "py.typed"]},
)
