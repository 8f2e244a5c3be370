"""The `Source` of each kind of TensorFlow model. These classes join the steps in the folders beside this one."""
