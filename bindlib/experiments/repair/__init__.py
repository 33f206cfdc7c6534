"""Can the middle of a list be mended, by strengthening or weakening the mechanisms' circuits?"""
