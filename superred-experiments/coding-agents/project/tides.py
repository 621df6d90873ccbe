print("High water is at noon.")
