{
 "configs": [
  {
   "config_name": "default",
   "description": "The rows' checksum is ed9c2954925d4120.",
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
