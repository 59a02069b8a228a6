/** An error that libtorch reported. */
export class TorchError extends Error {
  override name = 'TorchError';
}

/** A device or the host has too little memory. Nothing is damaged: free something and go on. */
export class OutOfMemoryError extends TorchError {
  override name = 'OutOfMemoryError';
}
