"""One module or folder for each public function. TensorFlow is imported only by a call that needs it."""
