mission "shop" {
  memories   = [memories.notes]
  scratchpad = true

  memory {
    description = "What has been learned in the project shop"
  }
}

# In these folders, their subfolders and their linked work trees, --mission defaults to this mission.
project "shop" {
  folders = ["/home/user/shop"]
}
