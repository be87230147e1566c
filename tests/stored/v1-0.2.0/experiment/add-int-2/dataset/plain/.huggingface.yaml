{
 "configs": [
  {
   "config_name": "default",
   "description": "The rows' checksum is 3e58264c185d1ad0.",
   "data_files": [
    {
     "split": "train",
     "path": [
      "train/shard-000000.arrow"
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
