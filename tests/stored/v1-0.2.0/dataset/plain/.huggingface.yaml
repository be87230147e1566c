{
 "configs": [
  {
   "config_name": "default",
   "description": "The rows' checksum is ce19588b2da444e5.",
   "data_files": [
    {
     "split": "train",
     "path": [
      "train/shard-00000-00000-trimmed.arrow"
     ]
    },
    {
     "split": "validation",
     "path": [
      "validation/documents.arrow"
     ]
    }
   ]
  }
 ]
}
