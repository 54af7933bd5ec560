"""Files that each hold many images. A format is one module, whose `index` says where they lie."""
