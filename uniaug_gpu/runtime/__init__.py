"""What happens in a call of an augmentation module, from its inputs to a back end."""
