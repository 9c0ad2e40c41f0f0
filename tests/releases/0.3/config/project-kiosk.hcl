mission "kiosk" {
  memories   = [memories.notes]
  scratchpad = true

  memory {
    description = "What has been learned in the project kiosk"
  }
}

# In these folders, their subfolders and their linked work trees, --mission defaults to this mission.
project "kiosk" {
  folders = ["/home/user/shop"]
}
