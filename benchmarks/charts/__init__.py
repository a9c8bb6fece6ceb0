"""Charts of saved reports. Run: make charts OUT=FOLDER"""
