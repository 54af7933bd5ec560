"""A video's foreground, from a method's maps and from motion."""
